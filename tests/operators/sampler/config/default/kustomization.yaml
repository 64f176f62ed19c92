namespace: sampler-system
namePrefix: sampler-
resources: [manager.yaml, webhooks.yaml]
configMapGenerator:
  - {name: settings, literals: [settings=built in]}
