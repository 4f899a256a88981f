"""What runs inside the peers. Their environments do not hold edged, so nothing here imports it."""
