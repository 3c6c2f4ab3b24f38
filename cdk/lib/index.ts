export { Elbow, type ElbowProps } from "./elbow";
export type { ElbowParameters } from "./properties";
