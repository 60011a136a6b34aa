"""From a discrepancy to a finding that names its cause, shows it and reproduces it."""
