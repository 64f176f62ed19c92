apiVersion: v2
name: vcluster
version: 0.16.4
description: >-
  Stands in for Loft's chart in kubegraft's tests and demo. It has that chart's object names, labels
  and rights, and the values that the kubeflex-vcluster plugin sets. Its pods are not meant to run.
