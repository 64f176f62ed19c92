apiVersion: example.com/v1
kind: Starter
metadata:
  name: sample
  namespace: default
spec:
  name: world
