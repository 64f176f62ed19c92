apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  labels: {{ include "labels" . }}
spec:
  replicas: 1
  serviceName: {{ .Release.Name }}-headless
  selector:
    matchLabels: {{ include "selector" . }}
  template:
    metadata:
      labels: {{ include "selector" . }}
    spec:
      serviceAccountName: vc-{{ .Release.Name }}
      containers:
        - name: vcluster
          image: {{ quote .Values.vcluster.image }}
          securityContext: {{ toJson .Values.securityContext }}
          volumeMounts: [{name: data, mountPath: /data}]
        - name: syncer
          image: {{ quote .Values.syncer.image }}
          args: {{ toJson .Values.syncer.extraArgs }}
          securityContext: {{ toJson .Values.securityContext }}
          ports: [{containerPort: 8443}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 5Gi}}
