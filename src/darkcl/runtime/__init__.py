"""Choose and check kernel variants, plan memory, and replay."""
