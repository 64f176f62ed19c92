# A control plane with one replica of each part. etcd's data lasts as long as its Pod: for a tenant
# that matters, replace the volume `data` with a volumeClaimTemplate.
apiVersion: tenancy.x-k8s.io/v1alpha1
kind: ClusterVersion
metadata: {name: v1-34}
spec:
  etcd:
    metadata: {name: etcd}
    service:
      metadata: {name: etcd}
      spec:
        clusterIP: None
        # Members must find each other before any of them is ready.
        publishNotReadyAddresses: true
        selector: {component: etcd}
    statefulset:
      metadata: {name: etcd}
      spec:
        replicas: 1
        serviceName: etcd
        podManagementPolicy: Parallel
        selector: {matchLabels: {component: etcd}}
        template:
          metadata: {labels: {component: etcd}}
          spec:
            automountServiceAccountToken: false
            # etcd reads variables that start with ETCD_ as flags.
            enableServiceLinks: false
            containers:
              - name: etcd
                image: registry.k8s.io/etcd:3.6.4-0
                command: [etcd]
                env:
                  - {name: HOSTNAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
                # The plugin appends --initial-cluster.
                args:
                  - --name=$(HOSTNAME)
                  - --data-dir=/var/lib/etcd/data
                  - --listen-client-urls=https://0.0.0.0:2379
                  - --advertise-client-urls=https://$(HOSTNAME).etcd:2379
                  - --client-cert-auth
                  - --trusted-ca-file=/etc/kubernetes/pki/root/tls.crt
                  - --cert-file=/etc/kubernetes/pki/etcd/tls.crt
                  - --key-file=/etc/kubernetes/pki/etcd/tls.key
                  - --listen-peer-urls=https://0.0.0.0:2380
                  - --initial-advertise-peer-urls=https://$(HOSTNAME).etcd:2380
                  - --peer-client-cert-auth
                  - --peer-trusted-ca-file=/etc/kubernetes/pki/root/tls.crt
                  - --peer-cert-file=/etc/kubernetes/pki/etcd/tls.crt
                  - --peer-key-file=/etc/kubernetes/pki/etcd/tls.key
                readinessProbe:
                  timeoutSeconds: 10
                  exec:
                    command:
                      - etcdctl
                      - --endpoints=https://127.0.0.1:2379
                      - --cacert=/etc/kubernetes/pki/root/tls.crt
                      - --cert=/etc/kubernetes/pki/etcd/tls.crt
                      - --key=/etc/kubernetes/pki/etcd/tls.key
                      - endpoint
                      - health
                volumeMounts:
                  - {name: data, mountPath: /var/lib/etcd}
                  - {name: root, mountPath: /etc/kubernetes/pki/root}
                  - {name: etcd, mountPath: /etc/kubernetes/pki/etcd}
            volumes:
              - {name: data, emptyDir: {}}
              - {name: root, secret: {secretName: root-ca, items: [{key: tls.crt, path: tls.crt}]}}
              - {name: etcd, secret: {secretName: etcd-ca}}

  apiServer:
    metadata: {name: apiserver}
    service:
      metadata: {name: apiserver-svc}
      spec:
        selector: {component: apiserver}
        ports: [{name: https, port: 6443}]
    statefulset:
      metadata: {name: apiserver}
      spec:
        replicas: 1
        serviceName: apiserver-svc
        selector: {matchLabels: {component: apiserver}}
        template:
          metadata: {labels: {component: apiserver}}
          spec:
            automountServiceAccountToken: false
            containers:
              - name: apiserver
                image: registry.k8s.io/kube-apiserver:v1.34.3
                command: [kube-apiserver]
                args:
                  - --secure-port=6443
                  - --tls-cert-file=/etc/kubernetes/pki/apiserver/tls.crt
                  - --tls-private-key-file=/etc/kubernetes/pki/apiserver/tls.key
                  - --client-ca-file=/etc/kubernetes/pki/root/tls.crt
                  - --authorization-mode=Node,RBAC
                  - --etcd-servers=https://etcd-0.etcd:2379
                  - --etcd-cafile=/etc/kubernetes/pki/root/tls.crt
                  - --etcd-certfile=/etc/kubernetes/pki/apiserver/tls.crt
                  - --etcd-keyfile=/etc/kubernetes/pki/apiserver/tls.key
                  - --kubelet-client-certificate=/etc/kubernetes/pki/apiserver/tls.crt
                  - --kubelet-client-key=/etc/kubernetes/pki/apiserver/tls.key
                  - --service-account-issuer=api
                  - --service-account-key-file=/etc/kubernetes/pki/service-account/tls.crt
                  - --service-account-signing-key-file=/etc/kubernetes/pki/service-account/tls.key
                  - --service-cluster-ip-range=10.32.0.0/16
                readinessProbe:
                  httpGet: {scheme: HTTPS, port: 6443, path: /readyz}
                volumeMounts:
                  - {name: root, mountPath: /etc/kubernetes/pki/root}
                  - {name: apiserver, mountPath: /etc/kubernetes/pki/apiserver}
                  - {name: service-account, mountPath: /etc/kubernetes/pki/service-account}
            volumes:
              - {name: root, secret: {secretName: root-ca, items: [{key: tls.crt, path: tls.crt}]}}
              - {name: apiserver, secret: {secretName: apiserver-ca}}
              - {name: service-account, secret: {secretName: serviceaccount-rsa}}

  controllerManager:
    metadata: {name: controller-manager}
    statefulset:
      metadata: {name: controller-manager}
      spec:
        replicas: 1
        selector: {matchLabels: {component: controller-manager}}
        template:
          metadata: {labels: {component: controller-manager}}
          spec:
            automountServiceAccountToken: false
            containers:
              - name: controller-manager
                image: registry.k8s.io/kube-controller-manager:v1.34.3
                command: [kube-controller-manager]
                args:
                  - --kubeconfig=/etc/kubernetes/kubeconfig/controller-manager-kubeconfig
                  - --authentication-kubeconfig=/etc/kubernetes/kubeconfig/controller-manager-kubeconfig
                  - --authorization-kubeconfig=/etc/kubernetes/kubeconfig/controller-manager-kubeconfig
                  # There is no front proxy, and so no CA of one to look up.
                  - --authentication-tolerate-lookup-failure
                  - --root-ca-file=/etc/kubernetes/pki/root/tls.crt
                  - --cluster-signing-cert-file=/etc/kubernetes/pki/root/tls.crt
                  - --cluster-signing-key-file=/etc/kubernetes/pki/root/tls.key
                  - --service-account-private-key-file=/etc/kubernetes/pki/service-account/tls.key
                  - --use-service-account-credentials=true
                  - --leader-elect=false
                readinessProbe:
                  httpGet: {scheme: HTTPS, port: 10257, path: /healthz}
                volumeMounts:
                  - {name: root, mountPath: /etc/kubernetes/pki/root}
                  - {name: service-account, mountPath: /etc/kubernetes/pki/service-account}
                  - {name: kubeconfig, mountPath: /etc/kubernetes/kubeconfig}
            volumes:
              - {name: root, secret: {secretName: root-ca}}
              - {name: service-account, secret: {secretName: serviceaccount-rsa}}
              - {name: kubeconfig, secret: {secretName: controller-manager-kubeconfig}}
