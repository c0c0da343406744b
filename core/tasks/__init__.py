"""The built-in tasks. A task says what a model learns, from which labels, and how the result is judged.

`Residuals` corrects online values towards offline ones, `Classification` tells a signal from backgrounds, and `Fixed`
stands for an algorithm that learns nothing.
"""
