{{- if eq .Values.certificates.mode "certManager" -}}
{{- $name := include "spillway.name" . -}}
{{- $labels := include "spillway.labels" (list . "webhook") | nindent 4 -}}
{{- $issuer := .Values.certificates.certManager.issuerRef -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ include "spillway.mountedSecret" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels }}
spec:
  secretName: {{ include "spillway.mountedSecret" . }}
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {{ $issuer | default (dict "name" (printf "%s-ca" $name)) | toJson }}
{{- if not $issuer }}
---
# A CA between the two, so that renewing the serving certificate leaves caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-root
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
