"""What FDK does to the projections before it backprojects them."""
