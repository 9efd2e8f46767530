package test

import (
	"errors"
	"testing"

	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

func (c *cluster) waitPools(t *testing.T, namespace, app string, want sandbox.PoolSplit) {
	t.Helper()
	eventually(t, func() error {
		got, err := c.PoolSplit(t.Context(), namespace, app)
		return errors.Join(err, equal("the pods by pool", got, want))
	})
}
