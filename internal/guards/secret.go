package guards

import (
	"encoding/json"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/spillway-k8s/spillway/internal/guards/secretrecord"
	"github.com/spillway-k8s/spillway/internal/jsonpatch"
	"github.com/spillway-k8s/spillway/internal/names"
)

// keptMutable annotates a Secret whose restore wrongly asked for immutable. When the same restore is applied again,
// nothing else tells it from a user who means to make the Secret immutable.
const keptMutable = names.Prefix + "kept-mutable"

// Secret keeps a labelled Secret's type and immutability, and its record of them.
func Secret(sent, stored *corev1.Secret) Finding {
	switch {
	case sent.Labels[names.Preserve] != "true":
		return Finding{}
	case stored == nil:
		return restoreSecret(sent)
	}
	return keepSecret(sent, stored)
}

// restoreSecret makes a new Secret agree with its record: wholly, or not at all.
func restoreSecret(sent *corev1.Secret) (f Finding) {
	record, err := secretrecord.Read(sent.Labels)
	if err != nil {
		return leftAsSent(err)
	}
	secretType := typeOf(sent)
	if record.Type != "" && record.Type != secretType {
		if err := mayRestore(sent, record.Type); err != nil {
			return leftAsSent(err)
		}
		secretType = record.Type
		f.Patch.Add("/type", secretType)
		f.correct(fmt.Sprintf("restore the type %.100q", secretType), "the Secret's labels record it")
	}
	immutable := ptr.Deref(record.Immutable, isImmutable(sent))
	if immutable != isImmutable(sent) {
		f.setImmutable(sent, immutable)
		f.correct("restore immutable: "+strconv.FormatBool(immutable), "the Secret's labels record it")
	}
	f.completeRecord(sent, record, secretType, immutable)
	return f
}

func mayRestore(sent *corev1.Secret, recorded corev1.SecretType) error {
	switch {
	case typeOf(sent) != corev1.SecretTypeOpaque:
		return disagreement(typeOf(sent), recorded)
	case recorded == corev1.SecretTypeServiceAccountToken || recorded == corev1.SecretTypeBootstrapToken:
		// A label must not mint credentials that earlier checks saw as an Opaque Secret.
		return fmt.Errorf("its labels record the type %q, which is never restored", recorded)
	}
	return satisfies(sent.Data, recorded)
}

// keepSecret puts back what an update dropped and the API server would refuse to drop.
func keepSecret(sent, stored *corev1.Secret) (f Finding) {
	secretType := typeOf(stored)
	if typeOf(sent) != secretType {
		if typeOf(sent) != corev1.SecretTypeOpaque {
			return f // a real change of type, which is the API server's to refuse
		}
		if err := satisfies(sent.Data, secretType); err != nil {
			return leftAsSent(err)
		}
		f.Patch.Add("/type", secretType)
		f.correct(fmt.Sprintf("keep the stored type %.100q", secretType), "a Secret's type cannot change")
	}

	record, err := secretrecord.Read(sent.Labels)
	immutable := isImmutable(sent)
	_, wasKeptMutable := stored.Annotations[keptMutable]
	switch {
	case isImmutable(stored):
		if !immutable {
			immutable = true
			f.setImmutable(sent, true)
			f.correct("keep immutable: true", "a Secret cannot become mutable again")
		}
	case immutable && wasKeptMutable && !ptr.Deref(record.Immutable, true):
		immutable = false
		f.setImmutable(sent, false)
		f.correct("keep the Secret mutable",
			"it was so before its restore. To make it immutable, also set the label "+secretrecord.ImmutableLabel+"=true")
	case immutable:
		record.Immutable = nil // the one change that the API allows, so the record follows it
	case wasKeptMutable:
		f.markKeptMutable(sent)
	}

	if err != nil {
		f.Warnings = append(f.Warnings, "Spillway left this Secret's labels as sent: "+err.Error())
		return f
	}
	// A record that disagrees may be the only trace of what the Secret should be.
	if record.Type != "" && record.Type != secretType {
		f.Warnings = append(f.Warnings, disagreement(secretType, record.Type).Error()+recordAdvice)
	}
	if ptr.Deref(record.Immutable, immutable) != immutable {
		warning := fmt.Sprintf("this Secret has immutable: %t, but its labels record the opposite", immutable)
		f.Warnings = append(f.Warnings, warning+recordAdvice)
	}
	f.completeRecord(sent, record, secretType, immutable)
	return f
}

const recordAdvice = ". Create it again to follow the record, or remove the record to have it written afresh"

func disagreement(actual, recorded corev1.SecretType) error {
	return fmt.Errorf("this Secret has the type %.100q, but its labels record %.100q", actual, recorded)
}

func leftAsSent(why error) Finding {
	return Finding{Warnings: []string{"Spillway left this Secret as sent: " + why.Error()}}
}

func (f *Finding) setImmutable(sent *corev1.Secret, immutable bool) {
	if immutable {
		f.Patch.Add("/immutable", true)
		return
	}
	f.Patch.Remove("/immutable")
	f.markKeptMutable(sent)
}

func (f *Finding) markKeptMutable(sent *corev1.Secret) {
	f.Patch.SetKeys("/metadata/annotations", sent.Annotations, jsonpatch.Entry{Key: keptMutable, Value: "true"})
}

// completeRecord writes the parts that the record lacks.
func (f *Finding) completeRecord(
	sent *corev1.Secret, have secretrecord.Record, secretType corev1.SecretType, immutable bool,
) {
	var missing secretrecord.Record
	if have.Type == "" {
		missing.Type = secretType
	}
	if have.Immutable == nil {
		missing.Immutable = &immutable
	}
	labels, err := missing.Labels()
	if err != nil {
		f.Warnings = append(f.Warnings, "Spillway cannot preserve this Secret: "+err.Error())
	}
	f.Patch.SetKeys("/metadata/labels", sent.Labels, labels...)
}

func typeOf(s *corev1.Secret) corev1.SecretType {
	if s.Type == "" {
		return corev1.SecretTypeOpaque
	}
	return s.Type
}

func isImmutable(s *corev1.Secret) bool { return ptr.Deref(s.Immutable, false) }

// satisfies mirrors the API server's validation of data by type, so that a restored type never gets a Secret refused.
func satisfies(data map[string][]byte, secretType corev1.SecretType) error {
	has := func(key string) bool { _, ok := data[key]; return ok }
	isObject := func(key string) bool { return json.Unmarshal(data[key], new(map[string]any)) == nil }
	var needs string
	switch {
	case secretType == corev1.SecretTypeTLS && (!has(corev1.TLSCertKey) || !has(corev1.TLSPrivateKeyKey)):
		needs = corev1.TLSCertKey + " and " + corev1.TLSPrivateKeyKey
	case secretType == corev1.SecretTypeBasicAuth && !has(corev1.BasicAuthUsernameKey) &&
		!has(corev1.BasicAuthPasswordKey):
		needs = corev1.BasicAuthUsernameKey + " or " + corev1.BasicAuthPasswordKey
	case secretType == corev1.SecretTypeSSHAuth && len(data[corev1.SSHAuthPrivateKey]) == 0:
		needs = corev1.SSHAuthPrivateKey
	case secretType == corev1.SecretTypeDockercfg && !isObject(corev1.DockerConfigKey):
		needs = "a JSON object in " + corev1.DockerConfigKey
	case secretType == corev1.SecretTypeDockerConfigJson && !isObject(corev1.DockerConfigJsonKey):
		needs = "a JSON object in " + corev1.DockerConfigJsonKey
	default:
		return nil
	}
	return fmt.Errorf("the type %s needs %s in its data", secretType, needs)
}
