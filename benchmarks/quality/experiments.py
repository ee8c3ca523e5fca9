"""What is fitted and what is scored. Names are files or folders under the data folder."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Experiment:
    """`dirt` names outliers that replace 1% of the training images."""

    train: str
    normal: str
    outliers: dict[str, str]
    fit: dict[str, float]
    dirt: str | None = None
    faults: bool = False
    paper: dict[str, float] = field(default_factory=dict)  # its AUROC for AVOID


FASHION = ("fashion-mnist/train-images-idx3-ubyte.gz", "fashion-mnist/t10k-images-idx3-ubyte.gz")
CIFAR = ("cifar10-train.npz", "cifar10-test.npz")
MNIST, SVHN = {"MNIST": "mnist-test.npz"}, {"SVHN": "svhn-test.npz"}

MAIN = {
    "CIFAR-10": Experiment(
        *CIFAR,
        {
            **SVHN,
            "textures": "textures-test.npz",
            "places": "places-test.npz",
            "CIFAR-100": "cifar100-test.npz",
        },
        {"epochs": 24},
        faults=True,
        paper={
            "SVHN": 94.5,
            "textures": 81.8,
            "places": 68.4,
            "CIFAR-100": 55.4,
            "upside down": 53.7,
        },
    ),
    "Fashion-MNIST": Experiment(
        *FASHION,
        {**MNIST, "KMNIST": "kmnist-test.npz"},
        {"epochs": 10},
        faults=True,
        paper={"MNIST": 99.2, "KMNIST": 78.7, "upside down": 86.2},
    ),
    "SVHN": Experiment(
        "svhn-fit.npz",
        "svhn-test.npz",
        {"CIFAR-10": CIFAR[1]},
        {"epochs": 100},
        faults=True,
        paper={"CIFAR-10": 99.9},
    ),
    "MNIST": Experiment(
        "mnist-train.npz",
        "mnist-test.npz",
        {"Fashion-MNIST": FASHION[1]},
        {"epochs": 20},
        faults=True,
        paper={"Fashion-MNIST": 99.9},
    ),
    "Tiles": Experiment(
        "magnetic-tile/train",
        "magnetic-tile/test_good",
        {"defects": "magnetic-tile/test_bad"},
        {"epochs": 200},
        faults=True,
    ),
}

STRESS = {
    "CIFAR-10, 2 epochs": Experiment(*CIFAR, SVHN, {"epochs": 2}),
    "CIFAR-10, 2 epochs, 1% SVHN": Experiment(*CIFAR, SVHN, {"epochs": 2}, dirt="svhn-fit.npz"),
    "Fashion-MNIST, 1 epoch": Experiment(*FASHION, MNIST, {"epochs": 1}),
    "Fashion-MNIST, 1 epoch, 1% MNIST": Experiment(
        *FASHION, MNIST, {"epochs": 1}, dirt="mnist-train.npz"
    ),
    "CIFAR-10, 30 seconds": Experiment(*CIFAR, SVHN, {"minutes": 0.5}),
    "Fashion-MNIST, 30 seconds": Experiment(*FASHION, MNIST, {"minutes": 0.5}),
}
