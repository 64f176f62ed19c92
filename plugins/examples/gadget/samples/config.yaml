# These are the defaults.
defaultPort: 8080
maxReplicas: 10
