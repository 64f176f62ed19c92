{{- $name := include "kubegraft.fullname" . -}}
{{- $selector := include "kubegraft.selectorLabels" . -}}
{{- $certSecret := (.Values.metrics).certSecret -}}
{{- $webhookCert := include "kubegraft.webhookCertSecret" . -}}
{{- $webhookClients := (.Values.webhooks).clientCaSecret -}}
{{- /* `helm upgrade --reuse-values` from an earlier chart leaves it unset. */ -}}
{{- $readyTimeout := .Values.readyTimeout | default "15m" -}}
{{- $readySeconds := mul (regexFind "^[0-9]+" $readyTimeout | atoi) (get (dict "s" 1 "m" 60 "h" 3600) (trunc -1 $readyTimeout)) -}}
{{- $nodeSelector := deepCopy (.Values.nodeSelector | default dict) -}}
{{- with .Values.image.architecture -}}
{{- $_ := merge $nodeSelector (dict "kubernetes.io/arch" .) -}}
{{- end -}}
{{- $annotations := deepCopy .Values.podAnnotations -}}
{{- with .Values.requireSignature -}}
{{- /* The host reads its keys once, so new keys need new pods. */ -}}
{{- $_ := set $annotations "checksum/keys" (toJson . | sha256sum) -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
{{ include "kubegraft.metadata" (dict "root" .) }}
spec:
  replicas: {{ .Values.replicas }}
  # An old pod stops only once a new one is ready to take over.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # Kubernetes' default, for scheduling and pulling the image, on top of the time that a pod may choose to stay unready.
  progressDeadlineSeconds: {{ add 600 $readySeconds }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (fromYaml $selector) .Values.podLabels | toYaml | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name | quote }}
      enableServiceLinks: false
      # Time to drain, and then to release the Lease.
      terminationGracePeriodSeconds: {{ .Values.shutdownTimeout | trimSuffix "s" | atoi | add 10 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: kubegraft
          image: {{ include "kubegraft.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --namespace={{ .Release.Namespace }}
            - --plugin-dir=/plugins
            - --cache-dir=/var/cache/kubegraft
            - --leader-elect
            - --leader-election-id={{ $name }}
            - --leader-elect-lease-duration={{ .Values.leaderElection.leaseDuration }}
            - --leader-elect-renew-deadline={{ .Values.leaderElection.renewDeadline }}
            - --leader-elect-retry-period={{ .Values.leaderElection.retryPeriod }}
            - --metrics-bind-address=:8080
            {{- if not (include "kubegraft.secureMetrics" .) }}
            - --metrics-secure=false
            {{- else if $certSecret }}
            - --metrics-cert-path=/etc/kubegraft/metrics
            {{- end }}
            - --health-probe-bind-address=:8081
            - --webhook-bind-address=:9443
            - --webhook-service={{ $name }}-webhooks
            {{- if $webhookCert }}
            - --webhook-cert-path=/etc/kubegraft/webhooks
            {{- end }}
            {{- if $webhookClients }}
            - --webhook-client-ca=/etc/kubegraft/webhook-clients/ca.crt
            {{- end }}
            - --log-format={{ .Values.logFormat }}
            - --log-level={{ .Values.logLevel }}
            - --ready-timeout={{ $readyTimeout }}
            - --shutdown-timeout={{ .Values.shutdownTimeout }}
            - {{ print "--compile-memory=" .Values.compileMemory | quote }}
            {{- with .Values.maxCalls }}
            - --max-calls={{ int . }}
            {{- end }}
            {{- with .Values.selector }}
            - {{ print "--selector=" . | quote }}
            {{- end }}
            {{- range $index, $_ := .Values.requireSignature }}
            - --require-signature=/etc/kubegraft/keys/{{ $index }}.pub
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with include "kubegraft.env" . }}
          env:
            {{- . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: probes, containerPort: 8081}
            - {name: webhooks, containerPort: 9443}
          startupProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/kubegraft}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.requireSignature }}
            - {name: keys, mountPath: /etc/kubegraft/keys, readOnly: true}
            {{- end }}
            {{- if $certSecret }}
            - {name: metrics-cert, mountPath: /etc/kubegraft/metrics, readOnly: true}
            {{- end }}
            {{- if $webhookCert }}
            - {name: webhook-cert, mountPath: /etc/kubegraft/webhooks, readOnly: true}
            {{- end }}
            {{- if $webhookClients }}
            - {name: webhook-clients, mountPath: /etc/kubegraft/webhook-clients, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: cache, emptyDir: {}}
        # helm's.
        - {name: tmp, emptyDir: {}}
        {{- if .Values.requireSignature }}
        - {name: keys, configMap: {name: {{ $name }}-keys}}
        {{- end }}
        {{- with $certSecret }}
        - {name: metrics-cert, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with $webhookCert }}
        - {name: webhook-cert, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with $webhookClients }}
        - {name: webhook-clients, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
          # Counting the pods that a rollout is about to remove could leave the new ones together.
          matchLabelKeys: [pod-template-hash]
        {{- end }}
      {{- with $nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key, $value := pick .Values "affinity" "imagePullSecrets" "priorityClassName" "tolerations" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
