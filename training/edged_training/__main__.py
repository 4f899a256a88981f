"""What `torchrun -m edged_training` starts."""

from edged_training.cli import main

main()
