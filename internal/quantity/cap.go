package quantity

import (
	"errors"
	"fmt"
	"math"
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
	const expected = "a cap such as pods=20,cpu=40,memory=100Gi"
	return parseList(s, expected, func(name v1.ResourceName, value string) (int64, error) {
		if name == Cost {
			return parseMoney(value)
		}
		return parseAmount(name, value)
	})
}

// Get returns the bound on a resource whose name is in lower case, if there is one.
func (c Cap) Get(name v1.ResourceName) (most int64, ok bool) {
	if i := slices.IndexFunc(c, func(b Bound) bool { return b.Name == name }); i >= 0 {
		return c[i].Max, true
	}
	return 0, false
}

// parseList reads NAME=VALUE pairs with commas between. example is for the error about an empty list.
func parseList(s, example string, parseValue func(v1.ResourceName, string) (int64, error)) (list []Bound, _ error) {
	if len(s) > maxCapLength {
		return nil, fmt.Errorf("%d characters are too long for %s", len(s), example)
	}
	for part := range strings.SplitSeq(s, ",") {
		part = strings.TrimSpace(part)
		if part == "" {
			continue
		}
		key, value, ok := strings.Cut(part, "=")
		if !ok {
			return nil, fmt.Errorf("%q is not NAME=QUANTITY, as in %s", part, example)
		}
		name, err := parseName(strings.TrimSpace(key))
		if err != nil {
			return nil, err
		}
		if _, twice := Cap(list).Get(name); twice {
			return nil, fmt.Errorf("%s is given twice", name)
		}
		amount, err := parseValue(name, strings.TrimSpace(value))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		list = append(list, Bound{name, amount})
	}
	if len(list) == 0 {
		return nil, errors.New("it is empty; write " + example)
	}
	return list, nil
}

func parseName(key string) (v1.ResourceName, error) {
	// ResourceQuota's spellings would pass for extended resources, and then never match.
	lower := strings.TrimPrefix(strings.ToLower(key), v1.DefaultResourceRequestsPrefix)
	if lower == "count/pods" {
		lower = "pods"
	}
	name := v1.ResourceName(lower)
	extended := strings.Contains(lower, "/") && !strings.HasPrefix(lower, "count/") && !strings.HasPrefix(lower, "limits.")
	if len(validation.IsQualifiedName(lower)) > 0 ||
		name != v1.ResourcePods && name != v1.ResourceCPU && name != Cost && !InBytes(name) && !extended {
		return "", fmt.Errorf("%q is not pods, cpu, memory, ephemeral-storage, hugepages-SIZE, an extended resource or cost",
			key)
	}
	return name, nil
}

func parseAmount(name v1.ResourceName, value string) (int64, error) {
	// A space may come before the suffix, and not among the digits: "1 0" is a typing error, not ten.
	if number := strings.TrimRightFunc(value, unicode.IsLetter); number != value {
		value = strings.TrimSpace(number) + value[len(number):]
	}
	if name == v1.ResourceCPU {
		value = strings.Replace(value, "M", "m", 1) // nobody caps at millions of CPUs
	}
	q, err := Parse(value)
	if err != nil {
		// Letter case is corrected only if the text is not a quantity already: 1m and 1M differ.
		var again error
		q, again = Parse(mendSuffix(value))
		if again != nil {
			return 0, err
		}
	}
	// Kubernetes reads a bare suffix, such as "Gi", as zero.
	if q.Sign() < 0 || !strings.ContainsAny(value, "0123456789") {
		return 0, fmt.Errorf("%q is not an amount of zero or more", value)
	}
	return roundDown(name, q), nil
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
	if name == Cost { // a quantity is exact to the billionth
		if q.AsApproximateFloat64() >= limit/billion {
			return math.MaxInt64
		}
		return q.ScaledValue(resource.Nano)
	}
	amount := Amount(name, q)
	rounded := resource.NewQuantity(amount, resource.DecimalSI)
	if name == v1.ResourceCPU {
		rounded.SetMilli(amount)
	}
	if amount < math.MaxInt64 && q.Cmp(*rounded) < 0 {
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
