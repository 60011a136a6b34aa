"""Gaussian-process regression with a Matérn kernel, a periodic term and a linear mean."""

import math

import numpy as np
from scipy import linalg, stats
from scipy.spatial.distance import cdist


class GaussianProcess:
    def __init__(self, theta):
        theta = np.asarray(theta, dtype=float)
        self.scales = np.exp(theta[:2])
        self.amplitude, self.period, self.noise = np.exp(theta[2:5])
        self.slope = theta[5]

    def kernel(self, A, B):
        A, B = np.atleast_2d(A), np.atleast_2d(B)
        r = math.sqrt(5) * cdist(A / self.scales, B / self.scales)
        K = self.amplitude**2 * (1 + r + r**2 / 3) * np.exp(-r)
        lag = np.subtract.outer(A[:, 0], B[:, 0])
        K += 0.1 * np.exp(-2 * np.sin(np.pi * lag / self.period) ** 2)
        return K

    def fit(self, X, y):
        K = self.kernel(X, X)
        K[np.diag_indices_from(K)] += self.noise**2
        self.X, self.residual = X, y - self.slope * X[:, 1]
        self.L = linalg.cholesky(K, lower=True)
        self.alpha = linalg.cho_solve((self.L, True), self.residual)
        return self

    @property
    def log_evidence(self):
        n = len(self.residual)
        misfit = np.dot(self.residual, self.alpha)
        return -0.5 * misfit - np.log(self.L.diagonal()).sum() - n / 2 * math.log(2 * math.pi)

    def predict(self, X):
        Ks = self.kernel(self.X, X)
        v = linalg.solve_triangular(self.L, Ks, lower=True)
        variance = np.diag(self.kernel(X, X)) - np.einsum("ij,ij->j", v, v)
        variance[variance < 0] = 0.0
        return self.slope * X[:, 1] + Ks.T.dot(self.alpha), np.sqrt(variance + self.noise**2)


def make_data(n=60):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 3, size=(n, 2))
    return X, np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + 0.1 * rng.standard_normal(n)


def objective(theta):
    """The negative log posterior of the hyperparameters, with a score on held-out points."""
    X, y = make_data()
    gp = GaussianProcess(theta).fit(X[:50], y[:50])
    mean, std = gp.predict(X[50:])
    prior = stats.lognorm(1.0).logpdf(gp.scales).sum() + stats.gamma.logpdf(gp.noise, 2, scale=0.1)
    return -(gp.log_evidence + prior + stats.norm.logpdf(y[50:], mean, std).sum())
