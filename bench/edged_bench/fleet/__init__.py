"""What sharing gains and costs, measured on a real store."""
