"""What is fitted and what is scored. Names are files or folders under the data folder."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Experiment:
    """`dirt` names outliers that replace 1% of the training images."""

    train: str
    normal: str
    outliers: dict[str, str]
    fit: dict[str, float]
    dirt: str | None = None
    faults: bool = False


SEEDS = (0, 1, 2)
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
    ),
    "Fashion-MNIST": Experiment(
        *FASHION,
        {**MNIST, "KMNIST": "kmnist-test.npz"},
        {"epochs": 10},
        faults=True,
    ),
    "SVHN": Experiment(
        "svhn-fit.npz",
        "svhn-test.npz",
        {"CIFAR-10": CIFAR[1]},
        {"epochs": 100},
        faults=True,
    ),
    "MNIST": Experiment(
        "mnist-train.npz",
        "mnist-test.npz",
        {"Fashion-MNIST": FASHION[1]},
        {"epochs": 20},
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

EXPERIMENTS = MAIN | STRESS
