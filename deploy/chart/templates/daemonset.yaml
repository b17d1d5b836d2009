{{- $selector := include "culvert.selector" . | fromYaml }}
{{- $labels := dict
      "app" "ztunnel"
      "app.kubernetes.io/name" "ztunnel"
      "istio.io/dataplane-mode" "none"
      "sidecar.istio.io/inject" "false" }}
{{- $annotations := dict "prometheus.io/scrape" "true" "prometheus.io/port" "15020" }}
{{- $fromPod := dict
      "INSTANCE_IP" "status.podIP"
      "NODE_NAME" "spec.nodeName"
      "POD_NAME" "metadata.name"
      "POD_NAMESPACE" "metadata.namespace"
      "SERVICE_ACCOUNT" "spec.serviceAccountName" }}
{{- $fromResources := dict "ZTUNNEL_CPU_LIMIT" "limits.cpu" }}
{{- if (.Values.resources.limits).cpu }}
{{- $_ := set $fromResources "ZTUNNEL_RESOURCE_CPU_LIMIT" "limits.cpu" }}
{{- end }}
{{- if (.Values.resources.requests).cpu }}
{{- $_ := set $fromResources "ZTUNNEL_RESOURCE_CPU_REQUEST" "requests.cpu" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Values.name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $selector | nindent 4 }}
spec:
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  # The predecessor stops only once its successor is ready, so a node is never without one.
  updateStrategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- merge dict $selector .Values.podLabels $labels | toYaml | nindent 8 }}
      annotations: {{- merge dict .Values.podAnnotations $annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ .Values.serviceAccount.name | quote }}
      # culvert never calls the Kubernetes API.
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toJson }}
      affinity: {{ toJson .Values.affinity }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        # istioctl and Istio's dashboard expect this name.
        - name: istio-proxy
          image: {{ required "set image to where you pushed culvert" .Values.image | quote }}
          args: [proxy]
          env:
            {{- range $name, $path := $fromPod }}
            - {name: {{ $name }}, valueFrom: {fieldRef: {fieldPath: {{ $path }}}}}
            {{- end }}
            {{- range $name, $resource := $fromResources }}
            - {name: {{ $name }}, valueFrom: {resourceFieldRef: {resource: {{ $resource }}}}}
            {{- end }}
            {{- range $name, $value := include "culvert.settings" . | fromYaml }}
            - {name: {{ quote $name }}, value: {{ include "culvert.text" $value }}}
            {{- end }}
          ports:
            - {name: ztunnel-stats, containerPort: 15020}
          readinessProbe:
            httpGet: {path: /healthz/ready, port: 15021}
            periodSeconds: 2
          resources: {{ toJson .Values.resources }}
          securityContext:
            # A predecessor and its successor can share a pod's ports only with the same uid.
            runAsUser: 0
            runAsGroup: 1337
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # These let it mark sockets, keep the client's address and enter pods' namespaces.
              add: [NET_ADMIN, NET_RAW, SYS_ADMIN]
            {{- with .Values.seccompProfile }}
            seccompProfile: {{ toJson . }}
            {{- end }}
          volumeMounts:
            - {name: root, mountPath: /var/run/secrets/istio, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/tokens, readOnly: true}
            - {name: node-agent, mountPath: /var/run/ztunnel}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.istio.crlConfigMap }}
            - {name: crl, mountPath: /var/run/secrets/crl, readOnly: true}
            {{- end }}
      volumes:
        - name: root
          configMap: {name: {{ .Values.istio.rootConfigMap | quote }}}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: istio-ca, path: istio-token, expirationSeconds: 43200}
        - name: node-agent
          hostPath: {path: /var/run/ztunnel, type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {}
        {{- with .Values.istio.crlConfigMap }}
        - name: crl
          configMap: {name: {{ quote . }}, optional: true}
        {{- end }}
