"""Build the wheel by way of the source archive, install it in a new environment, and run the README's main job there.

Everything but the build runs outside the checkout, so a file that the wheel lacks cannot be found there instead.
Run as ``python -m scripts.check_wheel``; it needs the ``build`` package.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def run(*words: str | Path) -> str:
            return subprocess.run(
                words, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE, text=True
            ).stdout

        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
        [wheel] = folder.glob("dist/*.whl")
        venv.create(folder / "env", with_pip=True)
        programs = folder / "env" / ("Scripts" if os.name == "nt" else "bin")
        run(programs / "python", "-m", "pip", "install", "--quiet", wheel)

        shutil.copy(ROOT / "examples" / "grid.uai", folder)
        result = json.loads(run(programs / "ttz", "logz", "grid.uai", "--json"))
        if not (result["converged"] and result["lower"] <= result["log_z"] <= result["upper"]):
            raise SystemExit(f"the installed command proved no narrow interval: {result}")
        examples = re.findall(r"```python\n(>>>.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
        if not examples:
            raise SystemExit("the README has no Python example to run")
        (folder / "readme.txt").write_text("\n".join(examples), "utf-8")
        doctest = [programs / "python", "-m", "doctest", "-o", "ELLIPSIS", "readme.txt"]
        subprocess.run(doctest, cwd=folder, env=environment, check=True)
        print(f"{wheel.name} installs and proves ln Z = {result['log_z']} outside the checkout")


if __name__ == "__main__":
    main()
