"""`Residuals`, the task that corrects each online field of an object towards its offline value.

It follows "Scouting Super Resolution: from HLT-Level Reconstruction to Offline-like Quality"; docs/method.md has the
equations. The modules form four layers, and each imports only from those listed before it:

1. The declaration, which needs no torch: `targets` and `declaration`.
2. The model: `fitted` (what is stored), `network` (the forward pass), `learning`, `do_no_harm` and `calibration`
   (the steps of training), `corrector` (which joins those) and `fitting` (which makes a new one).
3. The report: `report/`, whose sections are listed in `report/contents.py`, and `assessment`.
4. `task`, the public class, which hands each of its methods to one of the layers above.

`views` holds the online, corrected and offline values side by side. `spectrum` and `spectrum_fit` reweight the training
sample. `uncertainty` and `systematics` give the uncertainties, and `monitoring` the numbers that are checked again on
later data.

A "target" is a field that is corrected. Its "residual" is f(value) - f(offline value), where f is a transform such as
the logarithm. The "scale" is the object's main momentum or energy, usually pt, and its response is its value over the
offline one.
"""
