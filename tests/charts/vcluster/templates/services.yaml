apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{ include "labels" . }}
spec:
  selector: {{ include "selector" . }}
  ports:
    - {name: https, port: 443, targetPort: 8443}
    - {name: kubelet, port: 10250, targetPort: 8443}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-headless
  labels: {{ include "labels" . }}
spec:
  clusterIP: None
  selector: {{ include "selector" . }}
  ports: [{name: https, port: 443, targetPort: 8443}]
