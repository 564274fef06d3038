"""What TIGRE scripts import, at TIGRE's paths."""
