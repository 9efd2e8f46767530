package quantity

import (
	"math"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

var goodCaps = map[string]string{
	"count/pods=2,requests.CPU=500M,requests.a.com/b=1": "pods=2,cpu=500m,a.com/b=1",
	"pods=20,cpu=40,memory=100Gi":                       "pods=20,cpu=40,memory=100Gi",
	" Pods = 20 ,\n CPU= 1500m, ":                       "pods=20,cpu=1.5",
	"memory=100 gi":                                     "memory=100Gi",
	"memory=2GI,ephemeral-storage=1g":                   "memory=2Gi,ephemeral-storage=1G",
	"memory=1.5Gi,pods=1K":                              "memory=1536Mi,pods=1000",
	"pods=1e2,cpu=.5,memory=+1M":                        "pods=100,cpu=500m,memory=1M",
	"pods=2.9,cpu=1500u":                                "pods=2,cpu=1m",
	"Cost = 0.96,pods=1":                                "cost=0.96,pods=1",
	"cost=100":                                          "cost=100",
	"cost=1e99":                                         "cost=9223372036.854775807",
	"pods=0":                                            "pods=0",
	"NVIDIA.com/GPU=2,hugepages-2Mi=1Gi":                "nvidia.com/gpu=2,hugepages-2mi=1Gi",
	"pods=1e999999999":                                  "pods=9223372036854775807",
	"pods=1e-999999999":                                 "pods=0",
}

var badCaps = map[string]string{
	"":                        "empty",
	" , ":                     "empty",
	"20":                      "is not NAME=QUANTITY",
	"pod=20":                  `"pod" is not pods`,
	"limits.nvidia.com/gpu=2": "is not pods",
	"count/jobs=2":            "is not pods",
	"pods=":                   "is not a quantity",
	"pods=many":               "is not a quantity",
	"memory=Gi":               "is not an amount",
	"memory=10GB":             "is not a quantity",
	"cost=$5":                 "no currency",
	"cost=5m":                 "no currency",
	"cost=NaN":                "is not a quantity",
	"cost=-1":                 "is not an amount",
	"pods=-1":                 "is not an amount",
	"pods=1 0":                "is not a quantity",
	"pods=1,PODS=2":           "given twice",
	"pods=1;cpu=2":            "is not a quantity",
	"\x1b[31m=1":              `"\x1b[31m"`,
	strings.Repeat("1", 3000): "too long",
}

func TestParseCap(t *testing.T) {
	for text, want := range goodCaps {
		if got, err := ParseCap(text); err != nil || got.String() != want {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
	for text, want := range badCaps {
		if _, err := ParseCap(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

// A cap that is accepted bounds something, and no bound is negative.
func FuzzParseCap(f *testing.F) {
	for _, seeds := range []map[string]string{goodCaps, badCaps} {
		for text := range seeds {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := ParseCap(text)
		if (err == nil) != (len(c) > 0) {
			t.Fatalf("got %v and %v", c, err)
		}
		for _, b := range c {
			if b.Max < 0 {
				t.Errorf("got %+v", b)
			}
		}
	})
}

func TestAmountSaturatesAndRoundsUp(t *testing.T) {
	for text, want := range map[string][2]int64{
		"1.0001":       {1001, 2},
		"-5":           {0, 0},
		"0e999999999":  {0, 0},
		"0e-999999999": {0, 0},
		"1e-999999999": {1, 1},
		"1E":           {math.MaxInt64, 1e18},
		"1e999999999":  {math.MaxInt64, math.MaxInt64},
	} {
		q, err := Parse(text)
		if got := [2]int64{Amount(v1.ResourceCPU, q), Amount(v1.ResourceMemory, q)}; err != nil || got != want {
			t.Errorf("%s: got %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestPrice(t *testing.T) {
	price, err := ParsePrice(" CPU=0.0405, memory=0.00445, nvidia.com/gpu=2.5, pods=0, ephemeral-storage=1e9")
	if err != nil {
		t.Fatal(err)
	}
	for _, tc := range []struct {
		name   v1.ResourceName
		amount int64
		want   string
	}{
		{"cpu", 250, "0.010125"}, {"memory", 512 << 20, "0.002225"}, {"memory", 1, "0.000000001"}, {"NVIDIA.com/gpu", 2, "5"},
		{"pods", 1, "0"}, {"hugepages-2Mi", 1 << 30, "0"}, {"ephemeral-storage", math.MaxInt64, "9223372036.854775807"},
	} {
		if got := Format(Cost, price.Of(tc.name, tc.amount)); got != tc.want {
			t.Errorf("%+v: got %s", tc, got)
		}
	}
	for text, want := range map[string]string{
		"": "write a price", "cpu=0,04": "not NAME=QUANTITY", "memory=4Gi": "no currency or unit", "cost=1": "no resource",
		"gpu=1": "is not pods",
	} {
		if _, err := ParsePrice(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
