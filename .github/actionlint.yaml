self-hosted-runner:
  labels: [p150a, card-*]
