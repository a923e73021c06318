"""The files of probabilistic model checkers: Storm's DRN, PRISM's explicit files, and UMB."""
