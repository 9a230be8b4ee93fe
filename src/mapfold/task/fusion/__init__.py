"""Run the element-wise steps of a `Dataset` as one operator."""
