// Package week plays a simulated week on reserved, spot and on-demand nodes, under Spillway and under its peers. It is
// a test, since only a test has the simulator's clock. ../replay/README.md gives the method.
package week
