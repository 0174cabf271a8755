"""How processes start, stop, and are kept from outliving a run."""
