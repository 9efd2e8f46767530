package quantity

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// Cost is what a cap calls money an hour. Its amounts are in billionths, so that sums are exact.
const Cost v1.ResourceName = "cost"

const billion = 1_000_000_000

// Money converts an amount of Cost.
func Money(amount int64) float64 { return float64(amount) / billion }

// RoundMoney writes an amount for people: with four decimal places, or two if the rest are zero.
func RoundMoney(amount float64) string {
	return strings.TrimSuffix(strconv.FormatFloat(amount, 'f', 4, 64), "00")
}

func formatMoney(amount int64) string {
	fraction := strings.TrimRight(fmt.Sprintf(".%09d", amount%billion), ".0")
	return strconv.FormatInt(amount/billion, 10) + fraction
}

// Price is what an hour costs of a core, a GiB, or a unit of another resource. Each Max is an amount of Cost.
type Price []Bound

// ParsePrice reads a price, which is written as a cap is.
func ParsePrice(s string) (Price, error) {
	return parseList(s, "a price such as cpu=0.04,memory=0.005", func(name v1.ResourceName, value string) (int64, error) {
		if name == Cost {
			return 0, errors.New("it is no resource, and has no price")
		}
		return parseMoney(value)
	})
}

// parseMoney takes no suffix: "5Gi" is a size that was meant for a cap, and "5m" could be millions.
func parseMoney(value string) (int64, error) {
	if _, err := strconv.ParseFloat(value, 64); err != nil {
		return 0, fmt.Errorf("%.64q is not a plain number such as 2 or 0.04, with no currency or unit", value)
	}
	return parseAmount(Cost, value)
}

// Rate returns the cost of one unit of a resource, and whether the price names it.
func (p Price) Rate(name v1.ResourceName) (cost int64, named bool) {
	for _, b := range p {
		if strings.EqualFold(string(b.Name), string(name)) {
			return b.Max, true
		}
	}
	return 0, false
}

// Of returns the cost of an amount of a resource, rounded up. One that the price does not name is free.
func (p Price) Of(name v1.ResourceName, amount int64) int64 {
	unit := uint64(1)
	if name == v1.ResourceCPU {
		unit = 1000
	} else if InBytes(name) {
		unit = 1 << 30
	}
	rate, _ := p.Rate(name)
	high, low := bits.Mul64(uint64(rate), uint64(amount))
	if high >= unit {
		return math.MaxInt64
	}
	cost, rest := bits.Div64(high, low, unit)
	return Add(int64(min(cost, math.MaxInt64)), int64(min(rest, 1)))
}
