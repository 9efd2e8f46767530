// Package secretrecord keeps a Secret's type and immutability in its labels. Backups hold these labels for years, so
// the format, which docs/guards.md gives, can be added to and never changed.
package secretrecord

import (
	"encoding/base32"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/spillway-k8s/spillway/internal/jsonpatch"
	"github.com/spillway-k8s/spillway/internal/names"
)

// The labels of a record.
const (
	// TypeLabel holds "v1.<parts>.<checksum>". The parts are in TypeLabel-0, TypeLabel-1 and so on.
	TypeLabel      = names.Prefix + "type"
	ImmutableLabel = names.Prefix + "immutable"
)

// maxType keeps the labels small enough that a Secret with the most data allowed still fits in etcd.
const maxType = 64 << 10

// Base32 is letters and digits only, so it can be cut anywhere into valid label values.
var encoding = base32.StdEncoding.WithPadding(base32.NoPadding)

// Record is what the labels say. A zero field is not recorded.
type Record struct {
	Type      corev1.SecretType
	Immutable *bool
}

// Labels returns the labels that hold r.
func (r Record) Labels() ([]jsonpatch.Entry, error) {
	if len(r.Type) > maxType {
		return nil, fmt.Errorf("its type is longer than %d bytes", maxType)
	}
	var labels []jsonpatch.Entry
	if r.Type != "" {
		for part := range slices.Chunk(encoding.AppendEncode(nil, []byte(r.Type)), content.LabelValueMaxLength) {
			labels = append(labels, jsonpatch.Entry{Key: partLabel(len(labels)), Value: string(part)})
		}
		labels = append(labels, jsonpatch.Entry{Key: TypeLabel, Value: header(len(labels), []byte(r.Type))})
	}
	if r.Immutable != nil {
		labels = append(labels, jsonpatch.Entry{Key: ImmutableLabel, Value: strconv.FormatBool(*r.Immutable)})
	}
	return labels, nil
}

// Read returns the record in labels, or an error if any of it is damaged.
func Read(labels map[string]string) (Record, error) {
	secretType, err := readType(labels)
	if err != nil {
		return Record{}, fmt.Errorf("the record in the label %s cannot be read: %w", TypeLabel, err)
	}
	r := Record{Type: secretType}
	if value, ok := labels[ImmutableLabel]; ok {
		if value != "true" && value != "false" {
			return Record{}, fmt.Errorf("the label %s is neither true nor false", ImmutableLabel)
		}
		r.Immutable = new(value == "true")
	}
	return r, nil
}

func readType(labels map[string]string) (corev1.SecretType, error) {
	head, ok := labels[TypeLabel]
	if !ok {
		// Writing a new record over the remains of one would lose the type for good.
		if _, ok := labels[partLabel(0)]; ok {
			return "", errors.New("it is missing, though its parts are there")
		}
		return "", nil
	}
	fields := strings.Split(head, ".")
	if len(fields) != 3 || fields[0] != "v1" {
		return "", errors.New("its format is unknown")
	}
	parts, err := strconv.Atoi(fields[1])
	if err != nil || parts < 1 {
		return "", errors.New("its count of parts is invalid")
	}
	var encoded []byte
	for i := range parts {
		part, ok := labels[partLabel(i)]
		if !ok {
			return "", fmt.Errorf("the label %s is missing", partLabel(i))
		}
		encoded = append(encoded, part...)
	}
	decoded, err := encoding.AppendDecode(nil, encoded)
	if err != nil || len(decoded) == 0 || header(parts, decoded) != head {
		return "", errors.New("its parts do not match its checksum")
	}
	return corev1.SecretType(decoded), nil
}

func header(parts int, secretType []byte) string {
	return fmt.Sprintf("v1.%d.%08x", parts, crc32.ChecksumIEEE(secretType))
}

func partLabel(i int) string { return TypeLabel + "-" + strconv.Itoa(i) }
