// Package quantity handles resource quantities that nobody has vetted.
//
// resource.Quantity is exact at any size, so parsing "1e-999999999" or adding to "1e999999999" computes a power
// of ten with a billion digits. Everything here takes constant time instead, and saturates.
package quantity

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/goccy/go-json/jsontext"
	json "github.com/goccy/go-json/v2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	maxLength = 128
	// maxExponent is so far beyond maxLength that clamping to it changes no saturated or rounded-up result.
	maxExponent = 2 * maxLength
)

// Parse is resource.ParseQuantity with a bound on the work.
func Parse(s string) (resource.Quantity, error) {
	if len(s) > maxLength {
		return resource.Quantity{}, fmt.Errorf("a quantity of %d characters is too long", len(s))
	}
	if i := strings.LastIndexAny(s, "eE"); i > 0 && i < len(s)-1 {
		if exp, err := strconv.ParseInt(s[i+1:], 10, 64); err == nil {
			s = s[:i+1] + strconv.FormatInt(min(max(exp, -maxExponent), maxExponent), 10)
		}
	}
	q, err := resource.ParseQuantity(s)
	if err != nil {
		return q, fmt.Errorf("%q is not a quantity such as 2, 500m or 10Gi", s)
	}
	return q, nil
}

// Unmarshaler decodes quantities, written as strings or as numbers, with Parse.
var Unmarshaler = json.UnmarshalFunc(func(value []byte, q *resource.Quantity) (err error) {
	switch kind := jsontext.Value(value).Kind(); kind {
	case 'n':
		*q = resource.Quantity{}
	case '"':
		value, _ = jsontext.AppendUnquote(make([]byte, 0, 32), value) // It writes invalid UTF-8 as U+FFFD.
		fallthrough
	case '0':
		*q, err = Parse(strings.TrimSpace(string(value)))
	default:
		err = fmt.Errorf("a quantity is a string or a number, not %s", kind)
	}
	return err
})

// limit is the largest amount that is converted exactly. It leaves room for the rounding of a float64.
const limit = 9e18

// Overflows reports whether q is too large for the arithmetic of resource.Quantity to be safe.
func Overflows(q resource.Quantity) bool {
	return !(math.Abs(q.AsApproximateFloat64()) < limit) // NaN, from "0e999", counts too
}

// Amount converts q as the scheduler does: CPU to thousandths, the rest to units, rounding up.
// The result is never negative, and saturates.
func Amount(name v1.ResourceName, q resource.Quantity) int64 {
	if q.Sign() <= 0 {
		return 0
	}
	size := q.AsApproximateFloat64()
	switch {
	case name != v1.ResourceCPU && size < limit:
		return q.Value()
	case size < limit/1000:
		return q.MilliValue()
	}
	return math.MaxInt64
}

// Format is the inverse of Amount, for messages.
func Format(name v1.ResourceName, amount int64) string {
	switch {
	case name == Cost:
		return formatMoney(amount)
	case name == v1.ResourceCPU && amount > 1000:
		return strconv.FormatFloat(float64(amount)/1000, 'f', -1, 64)
	case name == v1.ResourceCPU:
		return resource.NewMilliQuantity(amount, resource.DecimalSI).String()
	case InBytes(name) && amount%1024 == 0 && amount%1000000 != 0:
		return resource.NewQuantity(amount, resource.BinarySI).String()
	case InBytes(name):
		return resource.NewQuantity(amount, resource.DecimalSI).String()
	}
	return strconv.FormatInt(amount, 10)
}

// InBytes reports whether a resource is measured in bytes.
func InBytes(name v1.ResourceName) bool {
	return name == v1.ResourceMemory || name == v1.ResourceEphemeralStorage ||
		strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix)
}

// Add sums two amounts that are not negative, and saturates.
func Add(a, b int64) int64 {
	if a > math.MaxInt64-b {
		return math.MaxInt64
	}
	return a + b
}
