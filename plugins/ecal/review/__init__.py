"""The measurements and figures that the reports of DeepSC and the DRN share."""
