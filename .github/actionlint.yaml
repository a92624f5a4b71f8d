self-hosted-runner:
  labels: [gpu]
config-variables: [NIGHTLY_DEVICE, GGML_REPOSITORY, GGML_BRANCH, NIGHTLY_RELEASE_CHECKS]
