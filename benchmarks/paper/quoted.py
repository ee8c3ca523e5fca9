"""The paper's own AUROCs, which the tables put in brackets beside ours."""

METHODS = ("elbo", "php", "dec", "avoid")

# Tables 2, 3, 7, 8, 9 and 12, by `METHODS`. Table 7 gives one figure for PHP and AVOID.
SCORES = {
    "Fashion-MNIST": {
        "MNIST": (23.5, 89.7, 34.1, 99.2),
        "KMNIST": (60.0, 73.0, 60.5, 78.7),
        "CIFAR-10, grey": (98.0, 98.8, 99.3, 99.0),
        "SVHN, grey": (95.6, 96.0, 97.1, 96.2),
        "constant": (94.9, 95.1, 99.3, 95.2),
        "noise": (99.8, 99.8, 100.0, 100.0),
        "upside down": (69.5, 86.2, None, 86.2),
    },
    "CIFAR-10": {
        "SVHN": (24.9, 39.6, 87.8, 94.5),
        "textures": (37.9, 43.4, 70.4, 81.8),
        "places": (57.2, 57.4, 68.1, 68.4),
        "CIFAR-100": (52.9, 55.0, 54.7, 55.4),
        "constant": (0.0, 15.7, 76.2, 80.1),
        "noise": (71.8, 72.5, 99.5, 99.3),
        "upside down": (49.5, 53.7, None, 53.7),
    },
    "MNIST": {"Fashion-MNIST": (99.9, 99.9, 99.9, 99.9), "upside down": (82.7, 84.9, None, 84.9)},
    "SVHN": {"CIFAR-10": (99.9, 99.9, 99.9, 99.9), "upside down": (50.4, 52.7, None, 52.7)},
}

# Table 17, by `METHODS`.
DIFFUSION = {"Fashion-MNIST": (11.5, 80.9, 34.7, 85.9), "CIFAR-10": (4.1, 43.0, 88.9, 95.0)}

# Table 20: DEC.
COMPRESSORS = {
    "Fashion-MNIST": {"svd": 34.1, "jpeg": 31.1, "png": 67.2},
    "CIFAR-10": {"svd": 87.8, "jpeg": 90.4, "png": 80.5},
}

# Tables 21 and 22: `METHODS`, and then the ratio of the JPEG files' lengths.
NOISE = {
    "Fashion-MNIST": {
        0.1: (92.0, 93.8, 99.4, 99.7, 1.26),
        0.3: (99.4, 99.5, 99.5, 100.0, 1.46),
        1.0: (100.0, 100.0, 100.0, 100.0, 1.69),
    },
    "CIFAR-10": {
        0.1: (94.3, 94.7, 98.1, 98.5, 1.26),
        0.3: (99.9, 99.9, 99.9, 99.9, 1.48),
        1.0: (100.0, 100.0, 100.0, 100.0, 1.65),
    },
}

# Table 4: the ELBO on its three amounts of data, with 3, 9 and 15 layers.
DEPTH = {
    "Fashion-MNIST": ((9.45, 13.2, 14.6), (16.3, 15.3, 15.8), (23.5, 23.0, 19.8)),
    "CIFAR-10": ((14.4, 16.9, 20.3), (24.6, 25.9, 23.9), (24.9, 23.5, 24.0)),
}


def beside(ours: str, theirs: float | None) -> str:
    return ours if theirs is None else f"{ours} ({theirs:g})"
