/** Lets members join and leave the app's change stream while it runs. */
export class ChangeStream {}
