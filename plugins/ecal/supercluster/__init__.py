"""Superclustering, which groups the clusters of one particle: by the network DeepSC, or by the geometric Mustache."""
