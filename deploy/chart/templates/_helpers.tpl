{{/* Tells this release's pods from those of Istio's DaemonSet, which are app=ztunnel too. */}}
{{- define "culvert.selector" -}}
app.kubernetes.io/part-of: culvert
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The variables with fixed values, as a YAML map. */}}
{{- define "culvert.settings" -}}
{{- $settings := dict
      "CA_ADDRESS" .Values.istio.address
      "XDS_ADDRESS" .Values.istio.address
      "ISTIO_META_CLUSTER_ID" .Values.istio.clusterId
      "ISTIO_META_ENABLE_HBONE" "true"
      "TERMINATION_GRACE_PERIOD_SECONDS" .Values.terminationGracePeriodSeconds }}
{{- with .Values.istio.network }}{{ $_ := set $settings "NETWORK" . }}{{ end }}
{{- if .Values.istio.crlConfigMap }}
{{- $_ := set $settings "CRL_PATH" "/var/run/secrets/crl/ca-crl.pem" }}
{{- end }}
{{- range $name, $value := .Values.env }}{{ $_ := set $settings $name $value }}{{ end }}
{{- toYaml $settings }}
{{- end }}

{{/* Helm reads every number as a float, and would print a large one as 4.194304e+06. */}}
{{- define "culvert.text" -}}
{{ if kindIs "float64" . }}{{ toJson . | quote }}{{ else }}{{ quote . }}{{ end }}
{{- end }}
