"""Find the foreground of a noisy picture with a conditional random field whose three weights are learned.

The weights come from noisy patches of scikit-image's cameraman, and are applied to its horse. Both pictures ship with
scikit-image. Needs it and matplotlib.
"""

import numpy as np
from common import parser_for, print_table, save
from matplotlib.figure import Figure
from skimage import data
from skimage.filters import threshold_otsu
from skimage.transform import resize
from skimage.util import view_as_blocks

import ttz
from ttz.learning import LogLinear, Term
from ttz.models import lattice_edges

NOISE = 0.6
SPIN = np.array([-1, 1])


def family_for(shape):
    """All weights are tied, so those learned on patches serve a picture of any size."""
    pixels = np.arange(np.prod(shape))
    terms = {
        "bias": Term(pixels, SPIN, tied=True),
        "brightness": Term(pixels, SPIN, tied=True, feature="brightness"),
        "smoothness": Term(lattice_edges(shape), np.outer(SPIN, SPIN), tied=True),
    }
    return LogLinear(np.full(len(pixels), 2), terms)


def main():
    arguments = parser_for(__doc__, "segmentation.png").parse_args()
    side, shape = (4, (6, 8)) if arguments.quick else (12, (40, 48))
    rng = np.random.default_rng(0)

    def photograph(mask):
        return mask - 0.5 + NOISE * rng.normal(size=mask.shape)

    camera = resize(data.camera(), (3 * side, 3 * side))
    patches = view_as_blocks(camera < threshold_otsu(camera), (side, side)).reshape(9, -1)
    found = ttz.fit(family_for((side, side)), patches, {"brightness": photograph(patches)}, l2=1e-3)
    print(found)
    print_table(["Term", "Weight"], [[name, f"{weight:.3f}"] for name, weight in found.terms.items()])

    truth = resize((~data.horse()).astype(float), shape) > 0.5
    noisy = photograph(truth)
    marginals = ttz.marginals(family_for(shape).model(found.weights, {"brightness": noisy.ravel()}))
    foreground = np.array(marginals.variables)[:, 1].reshape(shape)
    print(f"\n{marginals.result}")
    guesses = {"threshold": noisy > 0, "likelier state": foreground > 0.5}
    wrong = {name: f"{np.mean(guess != truth):.1%}" for name, guess in guesses.items()}
    print_table(["Labels", "Wrong pixels"], wrong.items())

    figure = Figure(figsize=(10, 5.4), layout="constrained")
    panels = figure.subplots(2, 3, subplot_kw={"xticks": [], "yticks": []}).ravel()
    pictures = {
        "training mask, cut into 9 patches": camera < threshold_otsu(camera),
        "true mask": truth,
        "noisy picture": noisy,
        **{f"{name}: {wrong[name]} wrong": guess for name, guess in guesses.items()},
    }
    for axes, (title, picture) in zip(panels[:-1], pictures.items(), strict=True):
        axes.imshow(picture, cmap="gray")
        axes.set_title(title)
    figure.colorbar(panels[-1].imshow(foreground, cmap="viridis", vmin=0, vmax=1))
    panels[-1].set_title("marginal of the foreground")
    save(figure, arguments.figure)


if __name__ == "__main__":
    main()
