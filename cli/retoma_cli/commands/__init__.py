"""The commands for operators. Every start imports these modules, so they import the rest when they run."""
