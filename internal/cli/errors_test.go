package cli

import (
	"strings"
	"testing"
)

func TestAnErrorIsOneShortLine(t *testing.T) {
	badPod := func(name string) []string {
		return []string{"explain", "-f", fileOf(t, podDoc("x", name, "", podSpec("lots", ""))), "--snapshot", sampleCluster}
	}
	for _, c := range []struct {
		args []string
		want string
	}{
		{badPod(`"a\nerror: forged"`), `Pod a\nerror: forged: spec`},
		{badPod(strings.Repeat("a", 30_000)), `"lots" is not a quantity`},
		{[]string{"status", "--snapshot", "a\nerror: forged"}, `a\nerror: forged: no such file`},
		{[]string{"--a\nb"}, `unknown flag: --a\nb`},
	} {
		if o := inspect(t, "", c.args...).expect(t, 2, c.want); strings.Count(o.err, "\n") != 1 || len(o.err) > 1100 {
			t.Errorf("got %d bytes: %.300q", len(o.err), o.err)
		}
	}
}

func TestSeveralErrorsAndSuggestionsKeepTheirLines(t *testing.T) {
	settings := fileOf(t, "{burst: {mode: a}, priority: {mode: b}}")
	for _, args := range [][]string{{"statsu"}, {"status", "--snapshot", sampleCluster, "--config", settings}} {
		if o := inspect(t, "", args...).expect(t, 2, `!\n`); strings.Count(o.err, "\n") < 2 {
			t.Errorf("%v: got %q", args, o.err)
		}
	}
}
