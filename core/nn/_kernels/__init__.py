"""The two operations that make EdgeConv fast on packed clouds: the neighbour search and the edge mean."""
