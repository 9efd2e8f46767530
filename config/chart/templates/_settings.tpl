{{/*
This file repeats the rules of config/validate.go that the schema cannot state, and test/chart_settings_test.go holds
the two together. A hook could run the real ones, but it needs room for a pod and a working network, which an upgrade in
an outage does not have.
*/}}

{{/* Takes .Values.config, and fails with every bad value. */}}
{{- define "spillway.checkSettings" -}}
{{- $burst := .burst -}}
{{- $scaleUp := $burst.scaleUp | default dict -}}
{{- /* Each check is a key, the name of a rule below, and a value. */ -}}
{{- $checks := list
  (list "burst.defaultLimit" "cap" $burst.defaultLimit)
  (list "burst.scaleUp.limit" "cap" $scaleUp.limit)
  (list "burst.scaleUp.after" "duration" $scaleUp.after)
  (list "burst.schedulerName" "subdomain" $burst.schedulerName)
  (list "burst.teamLabel" "labelKey" $burst.teamLabel)
  (list "drain.maxWait" "duration" (dig "drain" "maxWait" "" .)) -}}
{{- range list "grace" "waitForRoom" "moveBackAfter" "failureTimeout" -}}
  {{- $checks = append $checks (list (print "burst." .) "duration" (get $burst .)) -}}
{{- end -}}
{{- $problems := include "spillway.problems" $checks -}}
{{- range $kind := list "pool" "target" -}}
  {{- $names := dict -}}
  {{- $all := get $burst (print $kind "s") | default list -}}
  {{- range $i, $tier := $all -}}
    {{- $key := printf "burst.%ss[%d]" $kind $i -}}
    {{- $name := $tier.name | default "" -}}
    {{- if hasKey $names $name -}}
      {{- $problems = printf "%s\nconfig.%s.name: %q is used twice" $problems $key $name -}}
    {{- end -}}
    {{- $_ := set $names $name true -}}
    {{- $isLast := eq (add1 $i) (len $all) -}}
    {{- $problems = print $problems (include (printf "spillway.%sProblems" $kind) (list $key $tier $isLast)) -}}
  {{- end -}}
{{- end -}}
{{- if gt (len (toYaml .)) 1048575 -}}
  {{- $problems = print $problems "\nconfig: the settings are larger than 1 MiB" -}}
{{- end -}}
{{- with $problems }}{{ fail (print "Spillway would refuse these settings:" .) }}{{ end -}}
{{- end }}

{{/* Takes checks, and gives a line for each that fails. A value that is left out passes. */}}
{{- define "spillway.problems" -}}
{{- range $check := . -}}
  {{- with last $check -}}
    {{- with include (print "spillway.rule." (index $check 1)) . -}}
      {{- printf "\nconfig.%s: %s" (first $check) . -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* These two take (list key tier isLast). */}}
{{- define "spillway.poolProblems" -}}
{{- $key := first . -}}
{{- $pool := index . 1 -}}
{{- $checks := list (list $key "pool" (rest .)) (list (print $key ".price") "price" $pool.price)
  (list (print $key ".nodeSelector") "poolSelector" (trim ($pool.nodeSelector | default ""))) -}}
{{- range $i, $item := $pool.tolerations -}}
  {{- $checks = append $checks (list (printf "%s.tolerations[%d]" $key $i) "toleration" (list $item)) -}}
{{- end -}}
{{- include "spillway.problems" $checks -}}
{{- end }}

{{- define "spillway.targetProblems" -}}
{{- $key := first . -}}
{{- $target := index . 1 -}}
{{- $checks := list (list $key "target" (list $target)) -}}
{{- range $field, $rule := dict "preset" "preset" "nodeSelector" "selector" "limit" "cap" "price" "price"
  "rounding" "rounding" "maxCPU" "size" "maxMemory" "size" "startTimeout" "duration" -}}
  {{- $checks = append $checks (list (print $key "." $field) $rule (get $target $field)) -}}
{{- end -}}
{{- range $field, $rule := dict "allow" "feature" "deny" "feature" "labels" "label" "annotations" "annotation"
  "tolerations" "toleration" -}}
  {{- range $i, $item := get $target $field | default list -}}
    {{- $checks = append $checks (list (printf "%s.%s[%d]" $key $field $i) $rule (list $item)) -}}
  {{- end -}}
{{- end -}}
{{- include "spillway.problems" $checks -}}
{{- end }}

{{/* Each rule gives what is wrong with a value, or nothing. One that must see an empty value takes it in a list. */}}

{{- define "spillway.rule.tierName" -}}
{{- $name := .name | default "" -}}
{{- if not (regexMatch "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$" $name) -}}
  its name {{ quote $name }} is not 1 to 63 lower-case letters, digits and inner hyphens
{{- end -}}
{{- end }}

{{- define "spillway.rule.pool" -}}
{{- $pool := first . -}}
{{- $badName := include "spillway.rule.tierName" $pool -}}
{{- if $badName -}}
  {{ $badName }}
{{- else if not (or (last .) $pool.preset (trim ($pool.nodeSelector | default ""))) -}}
  with no preset and no nodeSelector {{ quote $pool.name }} takes every node, so it must be the last
{{- end -}}
{{- end }}

{{- define "spillway.rule.target" -}}
{{- $target := first . -}}
{{- $badName := include "spillway.rule.tierName" $target -}}
{{- if $badName -}}
  {{ $badName }}
{{- else if not (or $target.preset $target.nodeSelector) -}}
  it needs a preset or a nodeSelector
{{- else -}}
  {{- range $target.allow -}}
    {{- if has . ($target.deny | default list) }}{{ quote . }} is both allowed and denied{{ break }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{- define "spillway.rule.preset" -}}
{{- $presets := list "azure-vn2" "azure-aci" "alibaba-eci" "alibaba-acs" "tencent-eklet" "volcengine-vci" "huawei-cci"
  "baidu-bci" "liqo" "interlink" "generic" -}}
{{- if not (has . $presets) }}{{ quote . }} is not one of {{ join ", " $presets }}{{ end -}}
{{- end }}

{{- define "spillway.rule.feature" -}}
{{- $features := regexSplit `\s+` `argsWithoutCommand azureFiles csi downwardAPI fileKeyRefs grpcProbes hostAliases
  hostIPC hostNetwork hostPID hostPath hostPorts hostname initContainerPorts initContainerProbes initContainerResources
  lifecycleHooks limitsAboveRequests namespaceNotOffloaded netAdmin networkPolicy noRequests otherProjections
  otherVolumes persistentVolumeClaims podResources ports privileged probeHeaders probeHosts probes projected
  resourceFieldRefs securityContext service serviceAccountToken shareProcessNamespace sidecars spreadLabelKeys
  startupProbes statusFieldRefs subPaths tcpProbes unboundVolumeClaims userNamespaces volumeItems volumeModes windows
  workingDir` -1 -}}
{{- if not (has (first .) $features) }}{{ first . | quote }} is not one of {{ join ", " $features }}{{ end -}}
{{- end }}

{{/* The schema has checked its form. dateModify changes nothing if Go cannot read it. */}}
{{- define "spillway.rule.duration" -}}
{{- $date := toDate "2006" "2000" -}}
{{- if and (regexMatch "[1-9]" .) ($date.Equal (dateModify . $date)) }}{{ quote . }} is out of range{{ end -}}
{{- end }}

{{- define "spillway.pattern.name" }}[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?{{ end }}
{{- define "spillway.pattern.subdomain" }}[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*{{ end }}
{{- define "spillway.pattern.number" }}\+?(\d+\.?\d*|\.\d+){{ end }}
{{- define "spillway.pattern.exponent" }}[eE][-+]?\d\d?{{ end }}

{{- define "spillway.rule.subdomain" -}}
{{- if or (gt (len .) 253) (not (regexMatch (printf "^%s$" (include "spillway.pattern.subdomain" .)) .)) -}}
  {{ quote . }} is not a name of lower-case letters, digits, hyphens and dots
{{- end -}}
{{- end }}

{{- define "spillway.rule.labelKey" -}}
{{- $parts := splitList "/" . -}}
{{- $badPrefix := and (gt (len $parts) 1) (include "spillway.rule.subdomain" (initial $parts | join "/")) -}}
{{- if or $badPrefix (not (regexMatch (printf "^%s$" (include "spillway.pattern.name" .)) (last $parts))) -}}
  {{ quote . }} is not a key such as team or example.com/team
{{- end -}}
{{- end }}

{{- define "spillway.rule.labelValue" -}}
{{- if not (regexMatch (printf "^(%s)?$" (include "spillway.pattern.name" .)) .) -}}
  {{ quote . }} is not the value of a label: at most 63 letters, digits and inner hyphens, underscores and dots
{{- end -}}
{{- end }}

{{- define "spillway.rule.annotation" -}}
{{- $pair := first . -}}
{{- if not (contains "=" $pair) -}}
  {{ quote $pair }} is not key=value
{{- else if hasPrefix "spillway.dev/" $pair -}}
  names under spillway.dev/ are Spillway's own
{{- else -}}
  {{ include "spillway.rule.labelKey" (splitn "=" 2 $pair)._0 }}
{{- end -}}
{{- end }}

{{- define "spillway.rule.label" -}}
{{- or (include "spillway.rule.annotation" .) (include "spillway.rule.labelValue" (splitn "=" 2 (first .))._1) -}}
{{- end }}

{{- define "spillway.rule.toleration" -}}
{{- $toleration := first . -}}
{{- $badValue := include "spillway.rule.labelValue" ($toleration.value | default "") -}}
{{- if $badValue -}}
  {{ $badValue }}
{{- else if not $toleration.key -}}
  its key is empty, which would tolerate every taint of the real nodes too
{{- else if and $toleration.value (eq (toString $toleration.operator) "Exists") -}}
  its value must be empty when the operator is Exists
{{- else -}}
  {{ include "spillway.rule.labelKey" $toleration.key }}
{{- end -}}
{{- end }}

{{- define "spillway.rule.selector" }}{{ include "spillway.selectorProblem" (list "target" .) }}{{ end }}
{{- define "spillway.rule.poolSelector" }}{{ include "spillway.selectorProblem" (list "pool" .) }}{{ end }}

{{/* Takes (list kind text), for a pool or a target. */}}
{{- define "spillway.selectorProblem" -}}
{{- $isPool := eq (first .) "pool" -}}
{{- with last . -}}
{{- $name := include "spillway.pattern.name" . -}}
{{- $key := printf "(%s/)?%s" (include "spillway.pattern.subdomain" .) $name -}}
{{- $value := printf ` *(%s)? *` $name -}}
{{- $set := printf ` *\(%[1]s(,%[1]s)*\)` $value -}}
{{- $negative := printf ` *(! *%[1]s|%[1]s *!=%[2]s|%[1]s +notin%[3]s) *` $key $value $set -}}
{{- $positive := printf ` *%s( *==?%s| +in%s| *[<>] *\d{1,18})? *` $key $value $set -}}
{{- $text := regexReplaceAll `[\t\r\n]` . " " -}}
{{- $longPrefix := regexMatch `[-a-z0-9.]{254}/` $text -}}
{{- if or $longPrefix (not (regexMatch (printf "^(%[1]s|%[2]s)(,(%[1]s|%[2]s))*$" $negative $positive) $text)) -}}
  {{ quote . }} is not a label selector such as type=virtual-kubelet
{{- else if and $isPool (regexMatch "[<>]" $text) -}}
  {{ quote . }} compares numbers, which a pool's selector cannot
{{- else if and (not $isPool) (regexMatch (printf "^%[1]s(,%[1]s)*$" $negative) $text) -}}
  {{ quote . }} requires no label, so it would take real nodes for virtual ones
{{- end -}}
{{- end -}}
{{- end }}

{{- define "spillway.rule.size" -}}
{{- $text := ternary . (toJson .) (kindIs "string" .) -}}
{{- $pattern := printf "^%s([numkMGTPE]|[KMGTPE]i|%s)?$"
  (include "spillway.pattern.number" .) (include "spillway.pattern.exponent" .) -}}
{{- if or (gt (len $text) 128) (not (regexMatch $pattern $text)) -}}
  {{ quote $text }} is not a quantity such as 2, 500m or 10Gi
{{- end -}}
{{- end }}

{{- define "spillway.rule.cap" }}{{ include "spillway.amountsProblem" (list "cap" .) }}{{ end }}
{{- define "spillway.rule.price" }}{{ include "spillway.amountsProblem" (list "price" .) }}{{ end }}
{{- define "spillway.rule.rounding" }}{{ include "spillway.amountsProblem" (list "rounding" .) }}{{ end }}

{{/* Takes (list kind text), for a cap, a price or a rounding. It gives the first problem. */}}
{{- define "spillway.amountsProblem" -}}
{{- $kind := first . -}}
{{- $text := last . -}}
{{- $number := include "spillway.pattern.number" . -}}
{{- $exponent := include "spillway.pattern.exponent" . -}}
{{- $seen := dict -}}
{{- $problem := "" -}}
{{- range $part := splitList "," $text -}}
  {{- if or $problem (not (trim $part)) }}{{ continue }}{{ end -}}
  {{- $pair := splitn "=" 2 $part -}}
  {{- $name := $pair._0 | trim | lower | trimPrefix "requests." -}}
  {{- $name = ternary "pods" $name (eq $name "count/pods") -}}
  {{- $value := $pair._1 | default "" | trim -}}
  {{- $builtIn := regexMatch "^(pods|cpu|memory|ephemeral-storage|cost|hugepages-.*)$" $name -}}
  {{- $extended := and (contains "/" $name) (not (regexMatch `^(count/|limits\.)` $name)) -}}
  {{- if not (contains "=" $part) -}}
    {{- $problem = printf "%q is not NAME=QUANTITY, as in cpu=40" $part -}}
  {{- else if and (eq $kind "rounding") (not (has $name (list "cpu" "memory"))) -}}
    {{- $problem = printf "%q is not cpu or memory" $name -}}
  {{- else if or (include "spillway.rule.labelKey" $name) (not (or $builtIn $extended)) -}}
    {{- $problem = printf "%q is not pods, cpu, memory, ephemeral-storage, hugepages-SIZE, an extended resource or cost" $name -}}
  {{- else if hasKey $seen $name -}}
    {{- $problem = print $name " is given twice" -}}
  {{- else if and (eq $kind "price") (eq $name "cost") -}}
    {{- $problem = "cost is no resource, and has no price" -}}
  {{- else if gt (len $value) 128 -}}
    {{- $problem = print $name ": the amount is too long" -}}
  {{- else if or (eq $kind "price") (eq $name "cost") -}}
    {{- if not (regexMatch (printf "^%s(%s)?$" $number $exponent) $value) -}}
      {{- $problem = printf "%s: %q is not a plain number such as 2 or 0.04, with no currency or unit" $name $value -}}
    {{- end -}}
  {{- else if not (regexMatch (printf `^%s(\s*([nu]|[kmgtpeKMGTPE][iI]?)|%s)?$` $number $exponent) $value) -}}
    {{- $problem = printf "%s: %q is not a quantity such as 2, 500m or 10Gi" $name $value -}}
  {{- end -}}
  {{- $_ := set $seen $name true -}}
{{- end -}}
{{- if gt (len $text) 2048 -}}
  it is longer than 2,048 characters
{{- else if not $seen -}}
  it is empty
{{- else -}}
  {{ $problem }}
{{- end -}}
{{- end }}
