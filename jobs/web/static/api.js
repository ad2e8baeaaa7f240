// The dashboard's only way to data. The token stays in this tab and never enters an address.

export class ApiError extends Error {
  constructor(status, detail) {
    super(typeof detail === "string" ? detail : "The address has a parameter that cannot be read.");
    this.status = status;
  }
}

export function query(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value !== null && value !== undefined);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export async function request(path, parameters = {}) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const reply = await fetch(`api/${path}${query(parameters)}`, { headers });
  if (!reply.ok) throw new ApiError(reply.status, (await reply.json()).detail);
  return reply;
}

export async function get(path, parameters) {
  return (await request(path, parameters)).json();
}
