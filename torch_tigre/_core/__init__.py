"""What every layer shares: a scan, its layout, vector algebra, and arrays on any device."""
