"""The measurements and figures that the reports on superclustering and on the energy regression share."""
