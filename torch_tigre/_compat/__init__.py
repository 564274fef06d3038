"""What ties the package to other versions: private calls of torch, and stored formats."""
