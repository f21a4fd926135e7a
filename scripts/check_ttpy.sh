#!/usr/bin/env bash
# Build the real ttpy 1.2.1 in the folder given, then check ttz.tt against it.
# Needs micromamba on Linux x86-64. The build takes minutes and is skipped when the folder already holds ttpy.
# Usage: scripts/check_ttpy.sh FOLDER
set -euo pipefail
folder=$(realpath -m "${1:?give a folder for the ttpy environment}")

if ! "$folder/bin/python" -c "import tt" 2>/dev/null; then
    if [ ! -d "$folder/conda-meta" ]; then
        micromamba create -y -p "$folder" -c conda-forge python=3.11 pip gfortran_linux-64=12 gcc_linux-64=12 \
            gfortran=12 openblas liblapack libblas
    fi
    "$folder/bin/python" -m pip install numpy==1.23.5 scipy==1.10.1 setuptools==59.8.0 wheel 'cython<3' six
    micromamba run -p "$folder" bash -c '
        export FFLAGS="-O1 -fPIC -fallow-argument-mismatch -Ibuild/temp.linux-x86_64-3.11"
        python -m pip install --no-cache-dir --no-build-isolation --no-deps ttpy==1.2.1'
fi

# ttpy needs an older NumPy than ttz declares, so ttz runs from the checkout instead of being installed.
"$folder/bin/python" -m pip install --quiet --no-deps opt_einsum threadpoolctl tqdm
root=$(realpath "$(dirname "$0")/..")
PYTHONPATH="$root" "$folder/bin/python" "$root/scripts/check_ttpy.py"
