"""Record what an attempt reads besides its splits, so that a resumed run can detect changes."""
