"""Workarounds for drivers' and libraries' faults. Each file says what breaks without it, and when it can go."""
