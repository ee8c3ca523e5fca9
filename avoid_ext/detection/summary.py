"""What a fit did, and what can be expected of its decisions."""

from dataclasses import dataclass

from ..calibration.tuning import Tuning


@dataclass(frozen=True)
class Summary:
    """`print(detector.summary)` gives it in words.

    Attributes:
        images: how many were given; `duplicates` of them repeat an earlier one.
        train, held_out, calibration: the sizes of the splits.
        calibration_groups: how many independent groups the calibration images form.
        epochs: the passes over `train` that the VAE made.
        held_out_elbo: the mean over `held_out`, in nats an image; None without a VAE.
        smallest_alpha: the lowest that `is_ood` accepts; None without calibration images.
        false_alarm_range: where the share of normal images flagged at `alpha` falls, in nine fits
            out of ten.
        left_out: how many camera images `joint` was fitted to, leaving each out in turn. `train`
            and `held_out` are then the VAE's alone, and zero without one.
        notes: further sentences on how the fit went.
        added: how many images `update` has added.
        tuning: the threshold that `tune` has saved, with the rates to expect of it.
        recurring: for the commonest pictures that recur, the name of one image and how many there
            are. A model file keeps neither these names nor those of `oddest`.
        oddest: the names and `joint` scores of the least normal of `examined` images, lowest first.
    """

    images: int
    duplicates: int
    train: int
    held_out: int
    calibration: int
    epochs: float
    held_out_elbo: float | None
    calibration_groups: int = 0
    alpha: float | None = None
    smallest_alpha: float | None = None
    false_alarm_range: tuple[float, float] | None = None
    examined: int = 0
    left_out: int = 0
    notes: tuple[str, ...] = ()
    added: int = 0
    tuning: Tuning | None = None
    recurring: tuple[tuple[str, int], ...] = ()
    oddest: tuple[tuple[str, float], ...] = ()

    def facts(self) -> list[str]:
        parts = f"{self.train:,} train, {self.held_out:,} are held out"
        if self.left_out:
            parts = f"{self.left_out:,} fill the memory banks, each left out in turn,"
        lines = [
            f"Fitted to {self.images:,} images, {self.duplicates:,} of them duplicates: "
            f"{parts} and {self.calibration:,} calibrate.",
            *self.notes,
        ]
        if self.held_out_elbo is not None:
            lines.append(
                f"The VAE trained for {self.epochs:.1f} epochs, to a held-out ELBO of "
                f"{self.held_out_elbo:,.1f} nats."
            )
        if self.alpha and self.false_alarm_range:
            low, high = self.false_alarm_range
            lines.append(
                f"At alpha={self.alpha:.3g}, expect {low:.1%} to {high:.1%} of normal images to be "
                f"flagged. The smallest usable alpha is 1/{self.calibration + 1}."
            )
            if self.calibration_groups + 1 < 1 / self.alpha - 1e-9:
                lines.append(
                    f"The calibration images form only {self.calibration_groups} groups, too few "
                    "to promise that rate: a new group that differs from them may be flagged whole."
                )
        else:
            lines.append("There are no p-values until it is calibrated on images new to the VAE.")
        if self.added:
            lines.append(f"{self.added:,} more images were added as normal; they do not calibrate.")
        return [*lines, str(self.tuning)] if self.tuning else lines

    def lines(self) -> list[str]:
        lines = self.facts()
        if self.recurring:
            lines.append("The commonest of the pictures that recur:")
            lines += [f"{count:10,}  like {name}" for name, count in self.recurring]
        if self.oddest:
            lines.append(f"The least normal of {self.examined:,} examined; check that they belong:")
            lines += [f"{score:10.1f}  {name}" for name, score in self.oddest]
        return lines

    def __str__(self) -> str:
        return "\n".join(self.lines())
