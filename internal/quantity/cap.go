package quantity

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"unicode"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Cap bounds use of virtual nodes, such as "pods=20,cpu=40,memory=100Gi".
type Cap []Bound

// Bound is one resource's part of a Cap, in the units of Amount.
type Bound struct {
	Name v1.ResourceName
	Max  int64
}

const maxCapLength = 2048

// ParseCap reads a cap. Spaces and letter case do not matter. An empty or misspelt cap is an error, since it
// would otherwise mean "unlimited".
func ParseCap(s string) (Cap, error) {
	if len(s) > maxCapLength {
		return nil, fmt.Errorf("a cap of %d characters is too long", len(s))
	}
	var c Cap
	for part := range strings.SplitSeq(s, ",") {
		if part = strings.TrimSpace(part); part == "" {
			continue
		}
		b, err := parseBound(part)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(c, func(o Bound) bool { return strings.EqualFold(string(o.Name), string(b.Name)) }) {
			return nil, fmt.Errorf("%s is given twice", b.Name)
		}
		c = append(c, b)
	}
	if len(c) == 0 {
		return nil, errors.New("it is empty; write a cap such as pods=20,cpu=40,memory=100Gi")
	}
	return c, nil
}

func parseBound(s string) (Bound, error) {
	key, value, ok := strings.Cut(s, "=")
	if !ok {
		return Bound{}, fmt.Errorf("%q is not NAME=QUANTITY, such as pods=20", s)
	}
	// A space may come before the suffix, and not among the digits: "1 0" is a typing error, not ten.
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	if number := strings.TrimRightFunc(value, unicode.IsLetter); number != value {
		value = strings.TrimSpace(number) + value[len(number):]
	}
	// ResourceQuota's spellings would pass for extended resources, and then never match.
	lower := strings.TrimPrefix(strings.ToLower(key), v1.DefaultResourceRequestsPrefix)
	if lower == "count/pods" {
		lower = "pods"
	}
	name := v1.ResourceName(lower)
	extended := strings.Contains(lower, "/") && !strings.HasPrefix(lower, "count/") && !strings.HasPrefix(lower, "limits.")
	if name == v1.ResourceCPU {
		value = strings.Replace(value, "M", "m", 1) // nobody caps at millions of CPUs
	}
	if len(validation.IsQualifiedName(string(name))) > 0 ||
		name != v1.ResourcePods && name != v1.ResourceCPU && !InBytes(name) && !extended {
		return Bound{}, fmt.Errorf("%q is not pods, cpu, memory, ephemeral-storage, hugepages-SIZE or an extended resource", key)
	}
	q, err := Parse(value)
	if err != nil {
		// Letter case is corrected only if the text is not a quantity already: 1m and 1M differ.
		var again error
		if q, again = Parse(mendSuffix(value)); again != nil {
			return Bound{}, fmt.Errorf("%s: %w", name, err)
		}
	}
	// Kubernetes reads a bare suffix, such as "Gi", as zero.
	if q.Sign() < 0 || !strings.ContainsAny(value, "0123456789") {
		return Bound{}, fmt.Errorf("%s: %q is not an amount of zero or more", name, value)
	}
	return Bound{Name: name, Max: roundDown(name, q)}, nil
}

func mendSuffix(s string) string {
	s = strings.ToUpper(s)
	if head, ok := strings.CutSuffix(s, "I"); ok {
		return head + "i"
	}
	if head, ok := strings.CutSuffix(s, "K"); ok {
		return head + "k"
	}
	return s
}

// roundDown keeps a fractional cap from admitting more than it says.
func roundDown(name v1.ResourceName, q resource.Quantity) int64 {
	amount := Amount(name, q)
	exact, ok := new(big.Rat).SetString(q.AsDec().String())
	if name == v1.ResourceCPU && ok {
		exact.Mul(exact, big.NewRat(1000, 1))
	}
	if ok && exact.Cmp(big.NewRat(amount, 1)) < 0 {
		return amount - 1
	}
	return amount
}

// String spells the cap in its canonical form.
func (c Cap) String() string {
	parts := make([]string, len(c))
	for i, b := range c {
		parts[i] = string(b.Name) + "=" + Format(b.Name, b.Max)
	}
	return strings.Join(parts, ",")
}
