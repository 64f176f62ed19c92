# What the Aliyun provisioner reads. Create both in the plugin's own namespace.
apiVersion: v1
kind: Secret
metadata: {name: aliyun-accesskey}
stringData:
  accessKeyID: your-key-id
  accessKeySecret: your-key-secret
---
apiVersion: v1
kind: ConfigMap
metadata: {name: aliyun-ask-config}
data:
  askRegionID: cn-hangzhou
  askZoneID: cn-hangzhou-g
